"""Holds the SDK to the protocol's test vectors. The Go tests in e2e run this."""

import io
import json
import unittest
from pathlib import Path

import gearbox

VECTORS = json.loads((Path(__file__).parents[2] / "proto/testdata/vectors.json").read_text())
VALID = [vector for vector in VECTORS["frames"] if not vector.get("invalid")]


def decode(vector):
    link = gearbox._Link(io.BytesIO(bytes.fromhex(vector["hex"])), io.BytesIO())
    return link, *next(link.frames())


def of_kind(kind):
    found = [vector for vector in VALID if vector["meaning"]["kind"] == kind]
    assert found, f"there are no vectors for {kind}"
    return found


def gear_on(link):
    _, _, config = decode(of_kind("configure")[0])
    return gearbox.Gear(link, config)


class Vectors(unittest.TestCase):
    def test_every_valid_frame_decodes(self):
        for vector in VALID:
            with self.subTest(vector["name"]):
                self.assertEqual(decode(vector)[1], vector["meaning"]["kind"])

    def test_configure(self):
        for vector in of_kind("configure"):
            link, _, fields = decode(vector)
            gear, want = gearbox.Gear(link, fields), vector["meaning"]
            self.assertEqual(
                [gear.name, gear.inputs, gear.outputs, gear.settings],
                [want["gear"], want["inputs"], want["outputs"], want["settings"]],
            )

    def test_deliver(self):
        def describe(message):
            return json.dumps(
                [message.body.hex(), message.port, dict(message.meta), message.id.replace("-", "")]
            )

        for vector in of_kind("deliver"):
            with self.subTest(vector["name"]):
                link, _, fields = decode(vector)
                gearbox._answer(gear_on(link), describe, fields)
                written, got = io.BytesIO(link.writer.getvalue()), {}
                results = gearbox._Link(written, io.BytesIO()).frames()
                while written.tell() < link.writer.tell():
                    _, result = next(results)
                    got.update(enumerate(map(json.loads, result["answers"]), result["id"]))
                want = [
                    [m["body"], m["port"], m.get("meta", {}), m.get("flux_id", "0" * 32)]
                    for m in vector["meaning"]["messages"]
                ]
                self.assertEqual(got, dict(enumerate(want, vector["meaning"]["id"])))


if __name__ == "__main__":
    unittest.main()

package stock

import (
	"bytes"
	"testing"
)

func archiveOf(parts ...string) []byte {
	return appendArchive(nil, len(parts), func(buf []byte, i int) []byte { return append(buf, parts[i]...) })
}

func FuzzRepliesParseOrAreRefused(f *testing.F) {
	for _, part := range []string{"0\t\t\nbody", "1\t{\"a\":1}\t{\"b\":\"/w==\"}\t\"why\"\t\"path\"\n", "0\tnull\t{\"b\":\"\"}\n", "-1\n", ""} {
		f.Add(archiveOf(part))
	}
	for _, digest := range []string{
		"\n\n\n", "[3]\n\n\n0\t\"why\"\t\"path\"\n", "[-1]\n\n\n", "\n\n\n1\t\"\"\t\"\"\n",
		"\n[{\"gearbox_index\":2}]\n[{\"b\":\"/w==\"}]\n", "\n[null]\n[{\"b\":\"\"}]\n",
	} {
		f.Add(archiveOf(digest, "body"))
	}
	f.Add([]byte("\nrefused\t1\t\"why\"\n"))
	f.Add([]byte{255, 255, 255, 255, 255, 255, 255, 255})
	f.Fuzz(func(t *testing.T, reply []byte) {
		_, _ = parseResults(reply)
		_, _ = parseRefusals(reply, 2)
		batch, err := parseDigested(reply)
		if err != nil || len(reply) == 0 {
			return
		}
		parts, _ := splitArchive(reply)
		if again := appendArchive(nil, len(parts), func(buf []byte, i int) []byte { return append(buf, parts[i]...) }); !bytes.Equal(again, reply) {
			t.Fatalf("%q was split into %q", reply, parts)
		}
		for i, m := range batch {
			if !bytes.Equal(m.Body, parts[i+1]) || m.Index < 0 {
				t.Fatalf("%q became %+v", parts[i+1], m)
			}
		}
	})
}

package stock

import (
	"bytes"
	"testing"
)

func FuzzRepliesParseOrAreRefused(f *testing.F) {
	for _, part := range []string{"0\t\t\nbody", "1\t{\"a\":1}\t{\"b\":\"/w==\"}\t\"why\"\t\"path\"\n", "0\tnull\t{\"b\":\"\"}\n", "-1\n", ""} {
		f.Add(appendArchive(nil, 1, func(buf []byte, _ int) []byte { return append(buf, part...) }))
	}
	f.Add([]byte{255, 255, 255, 255, 255, 255, 255, 255})
	f.Fuzz(func(t *testing.T, reply []byte) {
		_, _ = parseResults(reply)
		batch, err := parseBatch(reply)
		if err != nil || len(reply) == 0 {
			return
		}
		parts, _ := splitArchive(reply)
		if again := appendArchive(nil, len(parts), func(buf []byte, i int) []byte { return append(buf, parts[i]...) }); !bytes.Equal(again, reply) {
			t.Fatalf("%q was split into %q", reply, parts)
		}
		for i, m := range batch {
			if _, body, _ := bytes.Cut(parts[i], []byte("\n")); !bytes.Equal(m.Body, body) || m.Index < 0 {
				t.Fatalf("%q became %+v", parts[i], m)
			}
		}
	})
}

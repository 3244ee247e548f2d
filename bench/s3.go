package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/e2e/servers"
)

func init() { systems["s3"] = (*bench).s3 }

// linesInObject is for objects that hold many messages.
const linesInObject = 5000

type s3Bench struct {
	*bench
	server *servers.MinIO
	// buckets counts those that have been made.
	buckets int
}

func (b *bench) s3() {
	if _, err := exec.LookPath("minio"); err != nil {
		fmt.Println("\nS3: left out, as it needs minio")
		return
	}
	s := &s3Bench{bench: b, server: must(servers.StartMinIO())}
	defer s.server.Close()
	few, many := orders(sizes[0].bytes, b.count(5000)), orders(sizes[0].bytes, b.count(sizes[0].count))
	s.reading("an object each", few, 1, object{"to_the_end": object{}})
	s.reading("objects of many lines", many, linesInObject, object{"lines": object{}})
	s.writing("an object each", few, 1, object{})
	s.writing("objects of many lines", many, linesInObject, object{
		"count": linesInObject, "period": "1s", "processors": []any{object{"archive": object{"format": "lines"}}},
	})
}

func (s *s3Bench) newBucket() string {
	s.buckets++
	name := fmt.Sprint("bench", s.buckets)
	check(s.server.MakeBucket(name))
	return name
}

func (s *s3Bench) component(bucket, field string, value any) object {
	return object{"aws_s3": object{
		"bucket": bucket, "endpoint": s.server.URL(), "region": servers.MinIORegion, "force_path_style_urls": true,
		"credentials": object{"id": servers.MinIOID, "secret": servers.MinIOSecret}, field: value,
	}}
}

// timed runs a command with BUCKET set, which its config may name.
func (s *s3Bench) timed(bucket string, argv []string) trial {
	check(os.RemoveAll(s.path("state")))
	return s.program("", slices.Concat([]string{"env", "BUCKET=" + bucket}, servers.AWSEnv(s.server.URL()), argv)...)()
}

func objectsOf(messages [][]byte, lines int) map[string][]byte {
	objects := map[string][]byte{}
	for some := range slices.Chunk(messages, lines) {
		objects[fmt.Sprintf("%07d", len(objects))] = bytes.Join(some, []byte("\n"))
	}
	return objects
}

func (s *s3Bench) reading(name string, messages [][]byte, lines int, scanner object) {
	bucket := s.newBucket()
	check(s.server.Put(bucket, objectsOf(messages, lines)))
	config := s.fileConfig("", pipelineOf("mapping", mappings[0].text))
	config["input"] = s.component(bucket, "scanner", scanner)
	s.compareConnector(connectorCase{
		name: "S3 to file, " + name + ", mask mapping, 100 B", messages: len(messages), config: config,
		run: func(argv []string) trial { return s.timed(bucket, argv) },
		bare: func() trial {
			start := time.Now()
			must(s.server.Bodies(bucket))
			return trial{wall: time.Since(start)}
		},
	})
}

func (s *s3Bench) writing(name string, messages [][]byte, lines int, batching object) {
	config := s.fileConfig(s.writeLines("in", messages), pipelineOf("mapping", mappings[0].text))
	config["output"] = s.component("${BUCKET}", "batching", batching)
	s.compareConnector(connectorCase{
		name: "file to S3, " + name + ", mask mapping, 100 B", messages: len(messages), config: config,
		run: func(argv []string) trial {
			bucket := s.newBucket()
			t := s.timed(bucket, argv)
			t.output = digestOfLines(s.writeLines("out", must(s.server.Bodies(bucket))))
			return t
		},
		bare: func() trial {
			bucket, objects, start := s.newBucket(), objectsOf(messages, lines), time.Now()
			check(s.server.Put(bucket, objects))
			return trial{wall: time.Since(start)}
		},
	})
}

package bloblextra

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"

	"github.com/bwmarrin/snowflake"
	"github.com/oklog/ulid/v2"
	"github.com/redpanda-data/benthos/v4/public/bloblang"
)

func registerIDs(r registry) {
	r.function("ulid", describe("Returns a new ULID.",
		bloblang.NewStringParam("encoding").Default("crockford"), bloblang.NewStringParam("random_source").Default("secure_random")), newULID)
	r.function("snowflake_id", describe("Returns a new snowflake ID, as a string.", bloblang.NewInt64Param("node_id").Default(1)), newSnowflakeID)
}

func newULID(args *bloblang.ParsedParams) (bloblang.Function, error) {
	encoding, encodingErr := args.GetString("encoding")
	source, sourceErr := args.GetString("random_source")
	switch err := errors.Join(encodingErr, sourceErr); {
	case err != nil:
		return nil, err
	case encoding != "crockford" && encoding != "hex":
		return nil, fmt.Errorf("the encoding is %q, not crockford or hex", encoding)
	case source != "secure_random" && source != "fast_random":
		return nil, fmt.Errorf("the random_source is %q, not secure_random or fast_random", source)
	}
	return func() (any, error) {
		id, err := ulid.New(ulid.Now(), rand.Reader) // The secure source is fast enough for both.
		if encoding == "hex" {
			return hex.EncodeToString(id[:]), err
		}
		return id.String(), err
	}, nil
}

// snowflakeNodes has one for each node_id in the process: two would repeat each other's IDs within a millisecond.
var snowflakeNodes sync.Map

func newSnowflakeID(args *bloblang.ParsedParams) (bloblang.Function, error) {
	id, err := args.GetInt64("node_id")
	if err != nil {
		return nil, err
	}
	fresh, err := snowflake.NewNode(id)
	if err != nil {
		return nil, fmt.Errorf("node_id: %w", err)
	}
	node, _ := snowflakeNodes.LoadOrStore(id, fresh)
	return func() (any, error) { return node.(*snowflake.Node).Generate().String(), nil }, nil
}

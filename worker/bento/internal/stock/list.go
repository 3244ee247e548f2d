package stock

import (
	"context"
	"os/exec"
	"time"
)

var listArgs = []string{"list", "--format", "json-full"}

// List returns the description, in JSON, of all that the binary at path has. It returns nil if the binary gives none.
func List(path string, patience time.Duration) []byte {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, listArgs...)
	cmd.WaitDelay = time.Second
	listing, err := cmd.Output()
	if err != nil {
		return nil
	}
	return listing
}

package redis

import (
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"
)

// outageCodes are those with which a server says that it is in no state to work, or does not let us in.
var outageCodes = []string{
	"LOADING", "BUSY", "OOM", "MISCONF", "READONLY", "NOREPLICAS", "MASTERDOWN",
	"CLUSTERDOWN", "TRYAGAIN", "MOVED", "ASK", "NOAUTH", "WRONGPASS", "DENIED", "UNBLOCKED",
}

// codeOf returns the code that starts an error reply, and nothing if err is no reply.
func codeOf(err error) string {
	reply, ok := errors.AsType[goredis.Error](err)
	if !ok {
		return ""
	}
	code, _, _ := strings.Cut(reply.Error(), " ")
	return code
}

func isReply(err error) bool { return errors.As(err, new(goredis.Error)) }

// isOutage reports whether the error of a command says nothing against that command.
func isOutage(err error) bool {
	return err != nil && (!isReply(err) || slices.Contains(outageCodes, codeOf(err)) || goredis.IsMaxClientsError(err))
}

// mayHaveRun reports whether a command that failed may have reached the server, and only its reply been lost.
func mayHaveRun(err error) bool {
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return failed.Op == "read" || failed.Op == "write"
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

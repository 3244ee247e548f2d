package s3

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// objectStatuses are about the one object of a request, unless they come with one of serverCodes.
var objectStatuses = []int{
	http.StatusBadRequest, http.StatusPreconditionFailed, http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong,
	http.StatusRequestedRangeNotSatisfiable, http.StatusRequestHeaderFieldsTooLarge,
}

// serverCodes are about the login, the bucket, the config or the network.
var serverCodes = []string{
	"AccessDenied", "AuthorizationHeaderMalformed", "BadDigest", "ExpiredToken", "IllegalLocationConstraintException", "IncompleteBody",
	"InvalidBucketName", "InvalidEncryptionAlgorithmError", "InvalidRegion", "InvalidRequest", "InvalidToken", "InvalidTokenId", "RequestTimeout",
	"ThrottlingException", "TokenRefreshRequired", "XAmzContentSHA256Mismatch", "XMinioAdminBucketQuotaExceeded",
}

// objectCodes are about the one object, whatever their status.
var objectCodes = []string{"InvalidObjectState", "NoSuchKey", "NotFound", "XMinioObjectExistsAsDirectory", "XMinioParentIsObject"}

// sorted marks an error of the SDK as final if it is about one object, and any other as an outage.
func sorted(err error) error {
	switch {
	case err == nil:
		return nil
	case isOfObject(err):
		return connector.Final(err)
	}
	return connector.Outage(err)
}

func isOfObject(err error) bool {
	code := codeOf(err)
	switch {
	case errors.As(err, new(smithy.InvalidParamsError)), slices.Contains(objectCodes, code):
		return true
	case slices.Contains(serverCodes, code), strings.HasPrefix(code, "KMS."):
		return false
	}
	answer, ok := errors.AsType[interface {
		error
		HTTPResponse() *smithyhttp.Response
	}](err)
	return ok && answer.HTTPResponse() != nil && answer.HTTPResponse().Response != nil && slices.Contains(objectStatuses, answer.HTTPResponse().StatusCode)
}

// codeOf is empty unless the server has answered.
func codeOf(err error) string {
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		return answer.ErrorCode()
	}
	return ""
}

// isGone reports whether there is no such object. The answer to a HEAD has no code of its own.
func isGone(err error) bool { return codeOf(err) == "NoSuchKey" || codeOf(err) == "NotFound" }

// isReplaced reports whether an object has another ETag than a request has asked for.
func isReplaced(err error) bool { return codeOf(err) == "PreconditionFailed" }

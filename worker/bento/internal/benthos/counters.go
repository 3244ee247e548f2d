package benthos

// The counters that are the engine's one sign of a connection that changes, or of a wait on a rate limit.
const (
	InputUp      = "input_connection_up"
	InputFailed  = "input_connection_failed"
	InputLost    = "input_connection_lost"
	OutputUp     = "output_connection_up"
	OutputFailed = "output_connection_failed"
	OutputLost   = "output_connection_lost"
	LimitAsked   = "rate_limit_checked"
	LimitDenied  = "rate_limit_triggered"
)

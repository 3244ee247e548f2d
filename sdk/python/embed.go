// Package python holds the Python SDK, for programs that write it out.
package python

import _ "embed" // For go:embed.

// FileName is what the SDK must be called for a gear beside it to import it.
const FileName = "gearbox.py"

// SDK is the text of the file.
//
//go:embed gearbox.py
var SDK string

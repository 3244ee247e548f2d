package proc

// Watch sees nothing on macOS.
type Watch struct{}

// Watch starts looking at the process.
func (*Process) Watch() *Watch { return new(Watch) }

// Glance is always Unknown.
func (*Watch) Glance() Activity { return Unknown }

// Look is always Unknown.
func (*Watch) Look() Activity { return Unknown }

// Stuck is always false.
func (*Watch) Stuck() bool { return false }

// Running is always false.
func (*Watch) Running() bool { return false }

// Yield does nothing.
func (*Watch) Yield() {}

// Close ends the watch.
func (*Watch) Close() {}

package proc

// Watch sees nothing on macOS.
type Watch struct{}

// Watch starts looking at the process.
func (*Process) Watch() *Watch { return new(Watch) }

// Activity is always Elsewhere.
func (*Watch) Activity() Activity { return Elsewhere }

// SingleThreaded is always false.
func (*Watch) SingleThreaded() bool { return false }

// Yield does nothing.
func (*Watch) Yield() {}

// Close ends the watch.
func (*Watch) Close() {}

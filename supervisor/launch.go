package supervisor

import (
	"errors"
	"os"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/plan"
)

// launch starts one worker.
func (s *Supervisor) launch(p *plan.Gear, log func(line string)) (*link.Worker, error) {
	spec := p.Process
	if p.Kind.BuiltIn {
		var err error
		if spec.ExtraFiles, err = s.inheritance(p); err != nil {
			return nil, err
		}
	}
	return link.Start(s.keeper, spec, p.Transport, log)
}

// inheritance returns the files that a bento worker is started with.
func (s *Supervisor) inheritance(p *plan.Gear) ([]*os.File, error) {
	files := make([]*os.File, 2)
	const first = engine.StdinFD
	if p.Traits.Stdin == engine.StdinRaw {
		stdin, ok := s.options.Stdin.(*os.File)
		if !ok {
			return nil, errors.New("a stdin input with a scanner other than lines needs Options.Stdin to be a file")
		}
		files[engine.StdinFD-first] = stdin
	}
	if len(p.Traits.Endpoints) > 0 {
		socket, err := s.sockets.open(p.Name)
		if err != nil {
			return nil, err
		}
		files[engine.ListenerFD-first] = socket
	}
	return files, nil
}

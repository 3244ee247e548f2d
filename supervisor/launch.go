package supervisor

import (
	"errors"
	"os"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/proto"
)

// launch starts one worker, and adds to configure what the last one saved. The lock must not be held.
func (s *Supervisor) launch(p *plan.Gear, configure *proto.Configure, log func(line string)) (_ *link.Worker, err error) {
	if p.Saves() && s.stores != nil {
		if configure.Saved, err = s.stores.saved.Load(s.host.Life(), p.Name); err != nil {
			return nil, err
		}
	}
	spec := p.Process
	if p.Kind.BuiltIn {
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

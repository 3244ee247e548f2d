// Host runs a scenario through the Go API.
package main

import (
	"context"
	"log"
	"os"

	"github.com/gearbox-project/gearbox/supervisor"
	"github.com/gearbox-project/gearbox/worker/bento"
)

func main() {
	engine := bento.Init()
	scenario, err := supervisor.Load(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	sup, err := supervisor.New(scenario, supervisor.Options{Engine: engine})
	if err != nil {
		log.Fatal(err)
	}
	defer sup.Close()
	if err := sup.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

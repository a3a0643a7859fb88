package manager

import (
	"fmt"
	"net/http"
	"sync"

	"github.com/go-logr/logr"
)

// startupStage is a step that must succeed before the replica is ready.
type startupStage int

const (
	stageCRDs startupStage = iota
	stageKeys
	stageRunning
	stageCount
)

// healthState serves the health probes. Unlike controller-runtime's handler, it returns the reason why a replica is
// not ready.
type healthState struct {
	log         logr.Logger
	mu          sync.Mutex
	stageErrors [stageCount]error
}

func (h *healthState) setStageError(stage startupStage, stageErr error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	previous := h.getFirstError()
	h.stageErrors[stage] = stageErr
	switch current := h.getFirstError(); {
	case fmt.Sprint(current) == fmt.Sprint(previous):
	case current == nil:
		h.log.Info("Ready")
	case h.stageErrors[stageCRDs] == nil && h.stageErrors[stageKeys] == nil:
		h.log.Info("Not ready", "cause", current.Error())
	default:
		h.log.Error(current, "Not ready")
	}
}

func (h *healthState) getFirstError() error {
	for _, stageErr := range h.stageErrors {
		if stageErr != nil {
			return stageErr
		}
	}
	return nil
}

func (h *healthState) newHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		h.mu.Lock()
		stageErr := h.getFirstError()
		h.mu.Unlock()
		if stageErr != nil {
			http.Error(w, stageErr.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

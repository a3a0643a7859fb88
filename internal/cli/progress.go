package cli

import (
	"fmt"
	"io"
	"time"
)

// progressCounter displays a running count on one line of a terminal. It prints nothing to other writers.
type progressCounter struct {
	out        io.Writer
	unit       string
	count      int
	nextUpdate time.Time
	shown      bool
}

func (a *app) newProgressCounter(unit string) *progressCounter {
	p := &progressCounter{unit: unit, nextUpdate: time.Now().Add(time.Second)}
	if supportsEscapeCodes(a.ErrOut) {
		p.out = a.ErrOut
	}
	return p
}

func (p *progressCounter) increment() {
	p.count++
	if p.out != nil && time.Now().After(p.nextUpdate) {
		fmt.Fprintf(p.out, "%d %s\r", p.count, p.unit)
		p.nextUpdate = time.Now().Add(time.Second / 4)
		p.shown = true
	}
}

func (p *progressCounter) clear() {
	if p.shown {
		fmt.Fprint(p.out, "\x1b[K")
	}
}

package spool

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"sync"
)

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// groupWrite combines the frames of concurrent Append calls into one write.
type groupWrite struct {
	frames *bytes.Buffer
	count  int
	done   sync.WaitGroup
	err    error
}

// Append writes all count frames or none, and returns once they are in the file. If useReserve is true (results,
// refunds and lease releases), the spool may exceed its limit by 12.5%.
func (s *Spool) Append(frames []byte, count int, useReserve bool) error {
	w, isLeader, err := s.joinWrite(frames, count, useReserve)
	if err != nil {
		return err
	}
	if isLeader {
		// Yielding lets other runnable appenders join this write, and share its system call.
		runtime.Gosched()
		w.err = s.commitWrite(w)
		w.done.Done()
		w.frames.Reset()
		buffers.Put(w.frames)
	}
	w.done.Wait()
	return w.err
}

func (s *Spool) joinWrite(frames []byte, count int, useReserve bool) (w *groupWrite, isLeader bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	limit := s.limit
	backlogBytes := s.backlogBytes
	if useReserve {
		limit += limit / 8
	}
	isLeader = s.pendingWrite == nil
	if !isLeader {
		backlogBytes += int64(s.pendingWrite.frames.Len())
	}
	if backlogBytes > 0 && backlogBytes+int64(len(frames)) > limit {
		return nil, false, ErrFull
	}
	if isLeader {
		s.pendingWrite = &groupWrite{frames: buffers.Get().(*bytes.Buffer)}
		s.pendingWrite.done.Add(1)
	}
	w = s.pendingWrite
	w.frames.Write(frames)
	w.count += count
	return w, isLeader, nil
}

func (s *Spool) commitWrite(w *groupWrite) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pendingWrite = nil
	switch {
	case s.sealed:
		return errors.New("the audit spool is closed")
	case s.file == nil || s.segments[len(s.segments)-1].size >= segmentSize:
		if err := s.rotateSegment(); err != nil {
			return err
		}
	}
	last := s.segments[len(s.segments)-1]
	_, err := s.file.WriteAt(w.frames.Bytes(), last.size)
	s.writeFailed = err != nil
	if s.writeFailed {
		err = errors.Join(fmt.Errorf("writing the audit spool: %w", err), s.file.Truncate(last.size))
		if s.backlogBytes == 0 {
			_ = s.deleteAcknowledgedSegments()
		}
		return err
	}
	last.size += int64(w.frames.Len())
	s.nextFrame += int64(w.count)
	s.backlogBytes += int64(w.frames.Len())
	return nil
}

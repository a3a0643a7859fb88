package httpx

import (
	"errors"
	"net"
	"os"
	"time"
)

// writeTimeout is how long a write may make no progress.
const writeTimeout = time.Minute

// NewWriteTimeoutListener returns a listener whose connections close when a write makes no progress for writeTimeout.
// http.Server.WriteTimeout cannot replace it: that bounds a whole response, and a stream may last for hours.
func NewWriteTimeoutListener(inner net.Listener) net.Listener {
	return writeTimeoutListener{Listener: inner}
}

type writeTimeoutListener struct{ net.Listener }

func (l writeTimeoutListener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return writeTimeoutConn{Conn: inner}, nil
}

type writeTimeoutConn struct{ net.Conn }

func (c writeTimeoutConn) Write(data []byte) (written int, err error) {
	for {
		_ = c.SetWriteDeadline(time.Now().Add(writeTimeout)) // If it fails, so does the write.
		n, err := c.Conn.Write(data[written:])
		written += n
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
		if n == 0 {
			return written, errors.Join(err, c.Close())
		}
	}
}

// CloseWrite lets net/http deliver an error response to a client that is still sending.
func (c writeTimeoutConn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}

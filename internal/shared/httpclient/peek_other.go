//go:build !unix

package httpclient

import "net"

const canPeek = false

func isOpenAndIdle(*net.TCPConn) bool { return false }

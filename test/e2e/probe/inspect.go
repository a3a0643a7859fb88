//go:build linux

package main

import (
	"context"
	"net"
	"os"
)

// resolveName looks up the name args[1] over the network args[0], which is udp or tcp.
func resolveName(args []string) any {
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, args[0], address)
	}}
	addresses, err := resolver.LookupHost(context.Background(), args[1])
	if err != nil {
		return err
	}
	return addresses
}

func readFile(args []string) any { return string(must(os.ReadFile(args[0]))) }

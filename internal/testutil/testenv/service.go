package testenv

import (
	"io"
	"net"
	"slices"
	"sync"
)

// Service simulates a Kubernetes Service: it proxies connections to its endpoints in round-robin order, and leaves
// connections open when their endpoint is removed.
type Service struct {
	// Address is the Service's HOST:PORT on loopback.
	Address string

	listener        net.Listener
	mu              sync.Mutex
	endpoints       []string
	connectionCount int
	connections     map[net.Conn]bool
}

// NewService starts a Service.
func NewService(endpoints ...string) (*Service, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Service{
		Address:     listener.Addr().String(),
		listener:    listener,
		endpoints:   endpoints,
		connections: map[net.Conn]bool{},
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.proxyConnection(conn)
		}
	}()
	return s, nil
}

// AddEndpoint adds an endpoint.
func (s *Service) AddEndpoint(endpoint string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endpoints = append(s.endpoints, endpoint)
}

// RemoveEndpoint removes an endpoint.
func (s *Service) RemoveEndpoint(endpoint string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endpoints = slices.DeleteFunc(s.endpoints, func(other string) bool { return other == endpoint })
}

// CloseConnections closes every open connection.
func (s *Service) CloseConnections() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for conn := range s.connections {
		conn.Close()
	}
}

// Close closes the listener and every open connection.
func (s *Service) Close() {
	s.listener.Close()
	s.CloseConnections()
}

func (s *Service) proxyConnection(downstream net.Conn) {
	defer downstream.Close()
	s.mu.Lock()
	if len(s.endpoints) == 0 {
		s.mu.Unlock()
		return
	}
	s.connectionCount++
	endpoint := s.endpoints[s.connectionCount%len(s.endpoints)]
	s.connections[downstream] = true
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.connections, downstream)
	}()
	upstream, err := net.Dial("tcp", endpoint)
	if err != nil {
		return
	}
	go func() {
		defer upstream.Close()
		_, _ = io.Copy(upstream, downstream) // An error on either side only closes the connection.
	}()
	_, _ = io.Copy(downstream, upstream)
}

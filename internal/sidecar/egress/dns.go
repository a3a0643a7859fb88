package egress

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"toolremit.dev/toolremit/api/v1alpha1"
)

const (
	maxConcurrentQueries = 256
	maxDatagramBytes     = 4096
	queryTimeout         = 2 * time.Second
	// streamIdleTimeout closes a DNS connection over TCP that sends no complete query.
	streamIdleTimeout = 10 * time.Second
	maxAddressTTL     = time.Hour
	dnsHeaderSize     = 12
)

var errNoNameserver = errors.New("no nameserver responded")

// serveDNS handles the queries that arrive over UDP, whichever server the agent addressed.
func (r *Relay) serveDNS(ctx context.Context, socket net.PacketConn, running *sync.WaitGroup) {
	semaphore := make(chan struct{}, maxConcurrentQueries)
	buffer := make([]byte, maxDatagramBytes)
	for ctx.Err() == nil {
		size, agent, err := socket.ReadFrom(buffer)
		if err != nil {
			waitAfterReceiveError(ctx, err)
			continue
		}
		select {
		case semaphore <- struct{}{}:
		default:
			continue // The resolver retries.
		}
		query := bytes.Clone(buffer[:size])
		running.Go(func() {
			defer func() { <-semaphore }()
			if response := r.handleQuery(ctx, "udp", query); response != nil {
				_, _ = socket.WriteTo(response, agent) // The resolver retries.
			}
		})
	}
}

// serveDNSStream handles the queries of one TCP connection to a nameserver.
func (r *Relay) serveDNSStream(ctx context.Context, agent net.Conn) {
	defer context.AfterFunc(ctx, func() { agent.Close() })()
	for agent.SetDeadline(time.Now().Add(streamIdleTimeout)) == nil {
		query, err := readStreamMessage(agent, maxDatagramBytes)
		if err != nil {
			return
		}
		response := r.handleQuery(ctx, "tcp", query)
		if response == nil || writeStreamMessage(agent, response) != nil {
			return
		}
	}
}

func readStreamMessage(conn net.Conn, maxSize uint16) ([]byte, error) {
	var size uint16
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size > maxSize {
		return nil, fmt.Errorf("the DNS message has %d bytes, more than the limit of %d", size, maxSize)
	}
	message := make([]byte, size)
	_, err := io.ReadFull(conn, message)
	return message, err
}

func writeStreamMessage(conn net.Conn, message []byte) error {
	_, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...))
	return err
}

// handleQuery returns the response to one query of the agent, or nil if it has no valid header.
func (r *Relay) handleQuery(ctx context.Context, network string, packed []byte) []byte {
	var query dnsmessage.Message
	if err := query.Unpack(packed); err != nil || !isStandardQuery(&query) {
		r.lookupDenials.addDenial("", "A DNS message was denied, because it is not a standard query for one name.")
		if len(packed) < dnsHeaderSize || query.Response {
			return nil
		}
		return packResponse(&dnsmessage.Message{Header: query.Header}, dnsmessage.RCodeFormatError)
	}
	response, err := r.resolveQuery(ctx, network, &query)
	if errors.Is(err, errNameDenied) {
		// Resolvers try their next search domain after NXDOMAIN, but not after REFUSED.
		return packResponse(&query, dnsmessage.RCodeNameError)
	}
	if err != nil {
		return packResponse(&query, dnsmessage.RCodeServerFailure)
	}
	r.cacheResponseAddresses(response)
	// The agent expects its own ID, and its own letter case in the question.
	echo := packResponse(&query, dnsmessage.RCodeSuccess)
	binary.BigEndian.PutUint16(response, query.ID)
	if len(response) >= len(echo) && len(echo) > dnsHeaderSize {
		copy(response[dnsHeaderSize:], echo[dnsHeaderSize:])
	}
	return response
}

func isStandardQuery(query *dnsmessage.Message) bool {
	const typeIXFR = 251
	if query.Response || query.OpCode != 0 || len(query.Questions) != 1 {
		return false
	}
	question := query.Questions[0]
	return question.Class == dnsmessage.ClassINET && question.Type != dnsmessage.TypeAXFR && question.Type != typeIXFR
}

// packResponse returns a response without records, or nil if the question of query cannot be encoded.
func packResponse(query *dnsmessage.Message, code dnsmessage.RCode) []byte {
	response := dnsmessage.Message{
		ID: query.ID, Response: true, OpCode: query.OpCode, RCode: code,
		RecursionDesired: query.RecursionDesired, RecursionAvailable: true, Questions: query.Questions,
	}
	packed, _ := response.Pack()
	return packed
}

// getPayloadSize returns the UDP payload size that query advertises with EDNS, or 0.
func getPayloadSize(query *dnsmessage.Message) int {
	for _, record := range query.Additionals {
		if record.Header.Type == dnsmessage.TypeOPT {
			// The common sizes only, since any other number could carry data.
			for _, size := range []int{maxDatagramBytes, 1232, 1200} {
				if int(record.Header.Class) >= size {
					return size
				}
			}
		}
	}
	return 0
}

// queryNameservers builds a new query, so that the ID, letter case, EDNS options and additional
// records of the agent's query cannot leak data. name is normalized. payloadSize is 0 for no EDNS.
func (r *Relay) queryNameservers(
	ctx context.Context, network, name string, recordType dnsmessage.Type, payloadSize int,
) ([]byte, error) {
	absoluteName, err := dnsmessage.NewName(name + ".")
	if err != nil {
		return nil, err
	}
	query := dnsmessage.Message{
		ID:               uint16(rand.Uint32()), //nolint:gosec // The generator is ChaCha8, with the system's seed.
		RecursionDesired: true,
		Questions:        []dnsmessage.Question{{Name: absoluteName, Type: recordType, Class: dnsmessage.ClassINET}},
	}
	if payloadSize > 0 {
		options := dnsmessage.Resource{Body: &dnsmessage.OPTResource{}}
		if err := options.Header.SetEDNS0(payloadSize, dnsmessage.RCodeSuccess, false); err != nil {
			return nil, err
		}
		query.Additionals = []dnsmessage.Resource{options}
	}
	packed, err := query.Pack()
	if err != nil {
		return nil, err
	}
	for _, server := range r.resolver.Nameservers {
		response, err := r.sendQuery(ctx, network, server, packed)
		if err == nil && len(response) >= dnsHeaderSize && binary.BigEndian.Uint16(response) == query.ID {
			return response, nil
		}
	}
	return nil, errNoNameserver
}

func (r *Relay) sendQuery(ctx context.Context, network string, server netip.AddrPort, query []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn, err := r.dial(ctx, network, server.String())
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	if network == "tcp" {
		if err := writeStreamMessage(conn, query); err != nil {
			return nil, err
		}
		return readStreamMessage(conn, math.MaxUint16)
	}
	if _, err := conn.Write(query); err != nil {
		return nil, err
	}
	response := make([]byte, maxDatagramBytes)
	size, err := conn.Read(response)
	return response[:size], err
}

// cacheResponseAddresses caches the addresses in response if the rules name its host. For a host with many
// addresses, the relay's own lookup could return different ones.
func (r *Relay) cacheResponseAddresses(response []byte) {
	var message dnsmessage.Message
	rules, err := r.source.Rules()
	if err != nil || len(rules.Open) == 0 || message.Unpack(response) != nil || len(message.Questions) != 1 {
		return
	}
	host := normalizeHost(message.Questions[0].Name.String())
	// Other names are not cached, or the agent could evict the entries for these hosts.
	matchesEntry := func(entry v1alpha1.Egress) bool { return normalizeHost(entry.Host) == host }
	matchesReserved := func(reserved string) bool { return strings.HasPrefix(strings.ToLower(reserved), host+":") }
	if !slices.ContainsFunc(rules.Open, matchesEntry) && !slices.ContainsFunc(rules.Reserved, matchesReserved) {
		return
	}
	for _, record := range message.Answers {
		ttl := min(time.Duration(record.Header.TTL)*time.Second, maxAddressTTL)
		switch body := record.Body.(type) {
		case *dnsmessage.AResource:
			r.addresses.addAddress(host, netip.AddrFrom4(body.A), ttl)
		case *dnsmessage.AAAAResource:
			r.addresses.addAddress(host, netip.AddrFrom16(body.AAAA), ttl)
		}
	}
}

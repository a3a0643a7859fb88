package egress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/resolvconf"
)

type rule = []expr.Any

// InstallLock installs the rules in the caller's network namespace, for IPv4 and IPv6. They replace those of
// an earlier run in one transaction, so the pod is never open in between. user and group are the sidecar's.
func InstallLock(user, group uint32) error {
	conn, err := nftables.New()
	if err != nil {
		return fmt.Errorf("opening netlink: %w", err)
	}
	return installRules(conn, user, group)
}

// EnsureLock installs the rules in the network namespace at namespacePath, unless it has them. It needs SYS_ADMIN.
func EnsureLock(namespacePath string, user, group uint32) error {
	namespace, err := os.Open(namespacePath)
	if err != nil {
		return fmt.Errorf("opening the pod's network namespace: %w", err)
	}
	defer namespace.Close()
	conn, err := nftables.New(nftables.WithNetNSFd(int(namespace.Fd())))
	if err != nil {
		return fmt.Errorf("opening netlink: %w", err)
	}
	if _, err := conn.ListTableOfFamily(tableName, nftables.TableFamilyINet); err == nil {
		return nil
	}
	return installRules(conn, user, group)
}

func installRules(conn *nftables.Conn, user, group uint32) error {
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: tableName}
	// Deleting a table that does not exist would fail the transaction.
	conn.AddTable(table)
	conn.DelTable(table)
	conn.AddTable(table)
	addChain := func(chain *nftables.Chain, rules ...rule) {
		chain.Table = table
		conn.AddChain(chain)
		for _, exprs := range rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: exprs})
		}
	}

	accept := rule{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop := rule{&expr.Verdict{Kind: expr.VerdictDrop}}
	uid := binary.NativeEndian.AppendUint32(nil, user)
	gid := binary.NativeEndian.AppendUint32(nil, group)
	sidecar := slices.Concat(matchValue(loadMeta(expr.MetaKeySKUID), expr.CmpOpEq, uid...),
		matchValue(loadMeta(expr.MetaKeySKGID), expr.CmpOpEq, gid...))
	loopback := matchValue(loadMeta(expr.MetaKeyOIFTYPE), expr.CmpOpEq,
		binary.NativeEndian.AppendUint16(nil, unix.ARPHRD_LOOPBACK)...)
	redirect := rule{
		&expr.Immediate{Register: 1, Data: encodePort(podconfig.RelayPort)},
		&expr.Redir{RegisterProtoMin: 1},
	}
	local := binary.NativeEndian.AppendUint32(nil, localMark)
	markLocal := rule{
		&expr.Immediate{Register: 1, Data: local}, &expr.Ct{Key: expr.CtKeyMARK, Register: 1, SourceRegister: true},
	}

	natChain := &nftables.Chain{
		Name:     "divert",
		Type:     nftables.ChainTypeNAT,
		Hooknum:  nftables.ChainHookOutput,
		Priority: nftables.ChainPriorityNATDest,
	}
	filterChain := &nftables.Chain{
		Name:     "confine",
		Type:     nftables.ChainTypeFilter,
		Hooknum:  nftables.ChainHookPostrouting,
		Priority: nftables.ChainPriorityFilter,
		Policy:   new(nftables.ChainPolicyDrop),
	}
	dnsPort := matchValue(loadTransportHeader(2, 2), expr.CmpOpEq, encodePort(resolvconf.DNSPort)...)
	neighborDiscovery := rule{
		loadTransportHeader(0, 1),
		&expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: []byte{130}, ToData: []byte{143}},
	}
	tcp := matchProtocol(unix.IPPROTO_TCP)

	addChain(natChain,
		slices.Concat(sidecar, accept),
		slices.Concat(loopback, accept),
		slices.Concat(tcp, redirect),
		slices.Concat(matchProtocol(unix.IPPROTO_UDP), dnsPort, redirect),
	)
	// After routing, a redirected packet's output interface is the loopback interface.
	addChain(filterChain,
		slices.Concat(loopback, markLocal, accept),
		slices.Concat(sidecar, accept),
		// Over IPv6, an agent can send itself a packet from any address, and must not then reply to that address.
		slices.Concat(matchValue(&expr.Ct{Key: expr.CtKeyMARK, Register: 1}, expr.CmpOpEq, local...), drop),
		slices.Concat(matchValue(&expr.Ct{Key: expr.CtKeyDIRECTION, Register: 1}, expr.CmpOpEq, replyDirection),
			accept),
		// An agent that reuses the port of a connection that the sidecar has closed must not inherit its
		// conntrack entry.
		slices.Concat(matchValue(loadMeta(expr.MetaKeySKUID), expr.CmpOpNeq, uid...), tcp, drop),
		slices.Concat(matchValue(loadMeta(expr.MetaKeySKGID), expr.CmpOpNeq, gid...), tcp, drop),
		// The remaining TCP packets have no owner: they are the last ones of sockets that the sidecar has closed.
		slices.Concat(tcp, matchEstablished(), accept),
		// IPv6 neighbor discovery uses ICMP types that only the kernel and NET_RAW can send.
		slices.Concat(matchProtocol(unix.IPPROTO_ICMPV6), neighborDiscovery, accept),
	)
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("installing the egress rules, which need NET_ADMIN and a kernel with nftables NAT: %w", err)
	}
	return nil
}

const (
	tableName      = "toolremit"
	replyDirection = 1
	// localMark is on each connection that has used the loopback interface.
	localMark = 0x7364
)

func loadMeta(key expr.MetaKey) expr.Any { return &expr.Meta{Key: key, Register: 1} }
func encodePort(number uint16) []byte    { return binary.BigEndian.AppendUint16(nil, number) }
func matchProtocol(number byte) rule {
	return matchValue(loadMeta(expr.MetaKeyL4PROTO), expr.CmpOpEq, number)
}

func loadTransportHeader(offset, length uint32) expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: length}
}

func matchValue(load expr.Any, op expr.CmpOp, value ...byte) rule {
	return rule{load, &expr.Cmp{Op: op, Register: 1, Data: value}}
}

func matchEstablished() rule {
	return matchValue(&expr.Ct{Key: expr.CtKeySTATE, Register: 1}, expr.CmpOpEq,
		binary.NativeEndian.AppendUint32(nil, expr.CtStateBitESTABLISHED)...)
}

// getOriginalDestination returns the destination of a connection before its redirection.
func getOriginalDestination(conn *net.TCPConn) (destination netip.AddrPort, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return destination, err
	}
	// x/sys has no getsockopt for a socket address. Each of these structures begins with one.
	controlErr := raw.Control(func(fd uintptr) {
		if conn.LocalAddr().(*net.TCPAddr).IP.To4() != nil {
			var v4 *unix.IPv6Mreq
			if v4, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST); err == nil {
				address := netip.AddrFrom4([4]byte(v4.Multiaddr[4:8]))
				destination = netip.AddrPortFrom(address, binary.BigEndian.Uint16(v4.Multiaddr[2:4]))
			}
			return
		}
		var v6 *unix.IPv6MTUInfo
		if v6, err = unix.GetsockoptIPv6MTUInfo(int(fd), unix.SOL_IPV6, unix.SO_ORIGINAL_DST); err == nil {
			port := binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, v6.Addr.Port))
			destination = netip.AddrPortFrom(netip.AddrFrom16(v6.Addr.Addr), port)
		}
	})
	return destination, errors.Join(controlErr, err)
}

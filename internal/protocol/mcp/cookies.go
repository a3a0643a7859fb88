package mcp

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// maxCookieBytes bounds the Cookie header of a session. Beyond it, the oldest cookies are evicted.
const maxCookieBytes = 8 << 10

// cookieOverheadBytes of each cookie count towards maxCookieBytes too.
const cookieOverheadBytes = 64

// CookieJar keeps the cookies of one session, such as a load balancer's. A session has one URL, so unlike
// net/http/cookiejar it matches no domains, and its size is bounded. The zero value is empty, and it is safe for
// concurrent use.
type CookieJar struct {
	mu      sync.Mutex
	cookies []storedCookie
}

type storedCookie struct {
	name, path string
	// pair is name=value, as the Cookie header has it.
	pair string
	// expiry is zero for a cookie that lasts for the session.
	expiry time.Time
}

func (c storedCookie) isExpired() bool { return !c.expiry.IsZero() && !c.expiry.After(time.Now()) }

// StoreCookies applies the Set-Cookie headers of a response from the endpoint whose URL has endpointPath.
func (j *CookieJar) StoreCookies(response *http.Response, endpointPath string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, received := range response.Cookies() {
		path := strings.TrimSuffix(received.Path, "/")
		if !strings.HasPrefix(path, "/") {
			path = ""
		}
		if !strings.HasPrefix(endpointPath+"/", path+"/") {
			continue
		}
		value := received.Value
		if received.Quoted {
			value = `"` + value + `"`
		}
		cookie := storedCookie{
			name: strings.Clone(received.Name), path: strings.Clone(path),
			pair: received.Name + "=" + value, expiry: received.Expires,
		}
		if received.MaxAge != 0 {
			cookie.expiry = time.Now().Add(time.Duration(min(received.MaxAge, 1<<30)) * time.Second)
		}
		j.cookies = slices.DeleteFunc(j.cookies, func(c storedCookie) bool {
			return c.name == cookie.name && c.path == cookie.path || c.isExpired()
		})
		if !cookie.isExpired() && len(cookie.pair)+cookieOverheadBytes <= maxCookieBytes {
			j.cookies = append(j.cookies, cookie)
		}
		j.evictOldestCookies()
	}
}

func (j *CookieJar) evictOldestCookies() {
	size := 0
	for i, cookie := range slices.Backward(j.cookies) {
		if size += len(cookie.pair) + cookieOverheadBytes; size > maxCookieBytes {
			j.cookies = slices.Delete(j.cookies, 0, i+1)
			return
		}
	}
}

// FormatHeader returns the value of the Cookie header, which is empty if there are no cookies.
func (j *CookieJar) FormatHeader() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	var pairs []string
	for _, cookie := range j.cookies {
		if !cookie.isExpired() {
			pairs = append(pairs, cookie.pair)
		}
	}
	return strings.Join(pairs, "; ")
}

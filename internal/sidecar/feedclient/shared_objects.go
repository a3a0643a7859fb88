package feedclient

import (
	"runtime"
	"sync"
	"weak"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
)

// sharedObjects maps a digest to a weak.Pointer[decodedObject]. The gateway has a Client for each pod, and most of
// them receive the same catalogs.
var sharedObjects sync.Map

// getObject returns the decoded form of encoded, which must not be changed.
func (c *Client) getObject(encoded *feedapi.Object) *decodedObject {
	if c.config.Pod == nil {
		return c.decodeObject(encoded)
	}
	digest := encoded.Digest
	if pointer, ok := sharedObjects.Load(digest); ok {
		if object := pointer.(weak.Pointer[decodedObject]).Value(); object != nil {
			return object
		}
	}
	object := c.decodeObject(encoded)
	pointer := weak.Make(object)
	sharedObjects.Store(digest, pointer)
	runtime.AddCleanup(object, func(digest string) { sharedObjects.CompareAndDelete(digest, pointer) }, digest)
	return object
}

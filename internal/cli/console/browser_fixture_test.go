//go:build integration

package console

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"toolremit.dev/toolremit/internal/testutil"
)

type browser struct {
	*testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath("chromium"), chromedp.WindowSize(1360, 850), chromedp.Flag("no-sandbox", os.Getuid() == 0),
	}
	for _, flag := range []string{
		"headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking",
		"disable-component-update", "disable-sync",
	} {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, release := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(release)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	return browser{T: t, ctx: ctx}
}

func (b browser) runActions(actions ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	testutil.RequireNoError(b, chromedp.Do(b.ctx, actions...))
}

func (b browser) evaluateCondition(condition string) bool {
	b.Helper()
	isTrue := testutil.Must(chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+condition+")")))(b)
	return isTrue
}

func (b browser) waitUntil(condition string) {
	b.Helper()
	for deadline := time.Now().Add(time.Minute); !b.evaluateCondition(condition); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			page, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
			b.Fatalf("timeout; expected the condition to be true: %s\n%q", condition, page)
		}
	}
}

// waitForText waits until the first element that matches shows each text, and checks that no text became markup.
func (b browser) waitForText(selector string, texts ...string) {
	b.Helper()
	for _, text := range texts {
		b.waitUntil(fmt.Sprintf("document.querySelector(%q)?.innerText.includes(%q)", selector, text))
	}
	if b.evaluateCondition(`document.getElementById("injected") || !document.title.includes("Toolremit")`) {
		b.Fatal("agent-controlled text was parsed as HTML, expected plain text")
	}
}

// activateControl reaches a control with the Tab key alone, and presses Enter.
func (b browser) activateControl(label string) {
	b.Helper()
	for range 60 {
		if b.evaluateCondition(fmt.Sprintf(
			`document.activeElement.matches("a, button") && document.activeElement.textContent.startsWith(%q)`,
			label)) {
			b.runActions(chromedp.KeyEvent(kb.Enter))
			return
		}
		b.runActions(chromedp.KeyEvent(kb.Tab))
	}
	b.Fatalf("expected the control %q to have the focus within 60 Tab key presses", label)
}

// pressKeys types texts into the element that has the focus. Unlike chromedp.KeyEvent, it inserts no character whose
// keydown event the page cancels.
func (b browser) pressKeys(texts ...string) {
	b.Helper()
	b.runActions(chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		for _, key := range strings.Join(texts, "") {
			events := kb.Encode(key)
			if len(events) == 3 {
				events[0].Text = events[1].Text
				events = slices.Delete(events, 1, 2)
			}
			for _, event := range events {
				if _, err := cdp.Call(ctx, target, input.DispatchKeyEvent, *event); err != nil {
					return err
				}
			}
		}
		return nil
	}))
}

func (b browser) runScript(script string) {
	b.Helper()
	b.runActions(chromedp.Evaluate[chromedp.Void](script))
}

// waitForElements waits until the elements that match selector have exactly the expected texts.
func (b browser) waitForElements(selector string, expected ...string) {
	b.Helper()
	texts := testutil.Must(json.Marshal(expected))(b)
	b.waitUntil(fmt.Sprintf(`JSON.stringify([...document.querySelectorAll(%q)].map((each) => each.textContent)) === `+
		`JSON.stringify(%s)`, selector, texts))
}

func (b browser) waitForCount(selector string, expected int) {
	b.Helper()
	b.waitUntil(fmt.Sprintf("document.querySelectorAll(%q).length === %d", selector, expected))
}

// clickElement clicks the first element that matches selector and contains text.
func (b browser) clickElement(selector, text string) {
	b.Helper()
	element := fmt.Sprintf("[...document.querySelectorAll(%q)].find((each) => each.innerText.includes(%q))",
		selector, text)
	b.waitUntil(element)
	b.runScript(element + ".click()")
}

// setFilter sets a field of the filter form, including those whose keys depend on the browser's locale.
func (b browser) setFilter(name, value string) {
	b.Helper()
	field := fmt.Sprintf(`document.querySelector(".filters [name=%s]")`, name)
	b.waitUntil(field)
	b.runScript(fmt.Sprintf(`Object.assign(%s, {value: %q}).dispatchEvent(new Event("input"))`, field, value))
}

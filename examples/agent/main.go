// Command agent makes the calls that a model would, from the command line.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"toolremit.dev/toolremit/examples/internal/assistant"
)

const usage = `usage: example-agent [flags] COMMAND

  list            name the tools that the user may call
  call TOOL JSON  call a tool
  confirm ID      pass on the user's consent to a held call
  wait            keep the pod running, for kubectl exec
`

func main() {
	log.SetFlags(0)
	conversation := assistant.Conversation{RemitURL: os.Getenv("REMIT_URL")}
	flag.StringVar(&conversation.Server, "server", os.Getenv("TOOL_SERVER"),
		"the ToolServer's name; the default is $TOOL_SERVER")
	flag.StringVar(&conversation.User, "user", "", "the end user's claims, as JSON")
	flag.StringVar(&conversation.Session, "session", "", "the conversation's id")
	interval := flag.Duration("every", 0, "repeat the call with this pause until stopped")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage+"\n")
		flag.PrintDefaults()
	}
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var err error
	command := flag.Arg(0)
	count := flag.NArg()
	switch {
	case command == "wait" && count == 1:
		<-ctx.Done()
	case conversation.RemitURL == "" && count > 0:
		err = errors.New(`REMIT_URL is not set: label the pod toolremit.dev/agent: "true"`)
	case command == "list" && count == 1:
		err = listTools(ctx, conversation)
	case command == "call" && count == 3:
		err = callTool(ctx, conversation, flag.Arg(1), flag.Arg(2), *interval)
	case command == "confirm" && count == 2:
		err = conversation.Confirm(ctx, flag.Arg(1))
	default:
		flag.Usage()
		os.Exit(2)
	}
	if err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
}

func listTools(ctx context.Context, conversation assistant.Conversation) error {
	agent, err := conversation.Connect(ctx)
	if err != nil {
		return err
	}
	defer agent.Close()
	names, err := agent.ListTools(ctx)
	if err != nil {
		return err
	}
	fmt.Println(strings.Join(names, " "))
	return nil
}

func callTool(
	ctx context.Context, conversation assistant.Conversation, tool, arguments string, interval time.Duration,
) error {
	agent, err := conversation.Connect(ctx)
	if err != nil {
		return err
	}
	defer agent.Close()
	for {
		result, err := agent.CallTool(ctx, tool, arguments)
		if err != nil {
			return err
		}
		fmt.Println(result)
		if result.Confirmation != "" {
			fmt.Println("confirmation:", result.Confirmation)
		}
		if interval == 0 {
			return nil
		}
		time.Sleep(interval)
	}
}

// Command manager is Toolremit's operator: controllers, admission webhooks, credential issuer and feed.
package main

import (
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"toolremit.dev/toolremit/internal/manager"
	"toolremit.dev/toolremit/internal/shared/memory"
)

func main() {
	memory.SetHeapLimitFromEnv()
	options := manager.DefaultOptions()
	options.AddFlags(flag.CommandLine)
	var level slog.Level
	flag.TextVar(&level, "log-level", slog.LevelInfo, "debug, info, warn or error")
	flag.Usage = func() {
		flag.CommandLine.SetOutput(os.Stdout)
		flag.PrintDefaults()
		fmt.Println(memory.Help)
	}
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "manager takes only flags, not %q\n", flag.Arg(0))
		os.Exit(2)
	}

	// Below debug, client-go logs the bodies of requests, and so Secrets.
	handler := slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: max(level, slog.LevelDebug)})
	log := logr.FromSlogHandler(handler)
	ctrl.SetLogger(log)
	klog.SetLogger(log)

	config, err := ctrl.GetConfig()
	if err == nil {
		err = manager.Run(logr.NewContext(ctrl.SetupSignalHandler(), log), config, options)
	}
	if err != nil {
		log.Error(err, "The manager has stopped")
		os.Exit(1)
	}
}

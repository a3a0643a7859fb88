// Command images builds the images of Go programs, and writes them as archives or pushes them.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"toolremit.dev/toolremit/hack/image"
)

var (
	architectures   = flag.String("arch", "amd64", "architectures, separated by spaces")
	tag             = flag.String("tag", "dev", "the images' tag")
	outputDirectory = flag.String("out", "dist/images",
		"directory for the first architecture's archives; the others go in subdirectories")
	registry = flag.String("push", "", "push to this registry and path, and write no archives")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("usage: images [flags] NAME=PACKAGE...")
	}
	for _, argument := range flag.Args() {
		name, pkg, found := strings.Cut(argument, "=")
		if !found {
			log.Fatalf("%q is not NAME=PACKAGE", argument)
		}
		if err := publishImages(context.Background(), name, pkg); err != nil {
			log.Fatal(err)
		}
	}
}

func publishImages(ctx context.Context, name, pkg string) error {
	var images []v1.Image
	for arch := range strings.FieldsSeq(*architectures) {
		built, err := image.Build(ctx, image.Program{Name: name, Package: pkg, Arch: arch})
		if err != nil {
			return err
		}
		images = append(images, built)
	}
	if *registry == "" {
		return saveArchives(name, images)
	}
	reference := fmt.Sprintf("%s/%s:%s", *registry, name, *tag)
	digest, err := image.Push(ctx, reference, images)
	if err != nil {
		return fmt.Errorf("pushing %s: %w", reference, err)
	}
	fmt.Printf("%s@%s\n", reference, digest)
	return nil
}

func saveArchives(name string, images []v1.Image) error {
	for i, arch := range strings.Fields(*architectures) {
		path := filepath.Join(*outputDirectory, name+".tar")
		if i > 0 {
			path = filepath.Join(*outputDirectory, arch, name+".tar")
		}
		reference := fmt.Sprintf("%s/%s:%s", image.LocalRegistry, name, *tag)
		if err := image.Save(path, reference, images[i]); err != nil {
			return err
		}
		fmt.Println(path)
	}
	return nil
}

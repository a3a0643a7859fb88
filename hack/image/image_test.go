package image_test

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/x509"
	"debug/elf"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"toolremit.dev/toolremit/hack/image"
	"toolremit.dev/toolremit/internal/testutil"
)

func buildImage(t *testing.T, arch string) v1.Image {
	return testutil.Must(
		image.Build(t.Context(), image.Program{Name: "hello", Package: "./testdata/hello", Arch: arch}),
	)(t)
}

func readImageFile(t *testing.T, img v1.Image, path string) []byte {
	t.Helper()
	flattened := mutate.Extract(img)
	defer flattened.Close()
	for archive := tar.NewReader(flattened); ; {
		header, err := archive.Next()
		if err != nil {
			t.Fatalf("looking for %s: %v", path, err)
		}
		if header.Name == path {
			return testutil.Must(io.ReadAll(archive))(t)
		}
	}
}

func TestArchiveIsNonRootAndHasRoots(t *testing.T) {
	path := filepath.Join(t.TempDir(), "images", "hello.tar")
	testutil.RequireNoError(t, image.Save(path, image.LocalRegistry+"/hello:dev", buildImage(t, "amd64")))
	manifest := testutil.Must(tarball.LoadManifest(func() (io.ReadCloser, error) { return os.Open(path) }))(t)
	testutil.AssertEqual(t, "tags", []string{"localhost/toolremit/hello:dev"}, manifest[0].RepoTags)
	loaded := testutil.Must(tarball.ImageFromPath(path, nil))(t)
	if err := validate.Image(loaded); err != nil {
		t.Error(err)
	}
	config := testutil.Must(loaded.ConfigFile())(t).Config
	testutil.AssertEqual(t, "user", "65532:65532", config.User)
	testutil.AssertEqual(t, "entrypoint", []string{"/hello"}, config.Entrypoint)
	roots := readImageFile(t, loaded, "etc/ssl/certs/ca-certificates.crt")
	if !x509.NewCertPool().AppendCertsFromPEM(roots) || bytes.Count(roots, []byte("BEGIN")) < 100 {
		t.Error("expected at least 100 PEM root certificates in ca-certificates.crt")
	}
}

func TestDigestIsIndependentOfSourceDirectory(t *testing.T) {
	source := testutil.Must(filepath.Abs("testdata"))(t)
	var digests []v1.Hash
	for range 2 {
		module := t.TempDir()
		testutil.RequireNoError(t, os.CopyFS(filepath.Join(module, "testdata"), os.DirFS(source)))
		testutil.RequireNoError(t,
			os.WriteFile(filepath.Join(module, "go.mod"), []byte("module example.com/hello\n"), 0o600))
		t.Chdir(module)
		digests = append(digests, testutil.Must(buildImage(t, "amd64").Digest())(t))
	}
	if digests[0] != digests[1] {
		t.Errorf("digests are %v, expected them to be equal", digests)
	}
}

func TestPushServesEachArchitectureUnderOneTag(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	reference := strings.TrimPrefix(server.URL, "http://") + "/team/hello:v1"

	digest := testutil.Must(
		image.Push(t.Context(), reference, []v1.Image{buildImage(t, "amd64"), buildImage(t, "arm64")}),
	)(t)

	tag := testutil.Must(name.NewTag(reference))(t)
	if served := testutil.Must(remote.Head(tag))(t).Digest; served != digest {
		t.Errorf("the registry serves %s, but Push reported %s", served, digest)
	}
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		pulled := testutil.Must(
			remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch})),
		)(t)
		binary := testutil.Must(elf.NewFile(bytes.NewReader(readImageFile(t, pulled, "hello"))))(t)
		testutil.AssertEqual(t, "ELF machine of the "+arch+" image", machine, binary.Machine)
	}
}

// A name with no host would otherwise mean a public registry.
func TestPushRequiresRegistryHost(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := image.Push(ctx, "team/hello:v1", nil); !errors.Is(err, &name.ErrBadName{}) {
		t.Errorf("got %v, expected ErrBadName", err)
	}
}

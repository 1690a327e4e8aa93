// Package bucket lets a program keep and read an archive in an S3-compatible bucket. Import it for that effect:
//
//	import _ "github.com/lockstep-rsm/lockstep/cluster/bucket"
//
// An archive's location may then be s3://BUCKET/PREFIX, with the parameters that docs/archive.md lists. No other
// package links an S3 library.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"

	"github.com/lockstep-rsm/lockstep/internal/archive"
)

const (
	// partBytes is held in memory while a large image is sent. An object may have 10,000 parts.
	partBytes = 32 << 20
	attempts  = 3
)

func init() { archive.OpenBucket = open }

type store struct {
	client         minio.Core
	transport      *http.Transport
	bucket, prefix string
}

func open(location string) (archive.Store, error) {
	s, err := parse(location)
	if err != nil {
		return nil, err
	}
	secure := s.endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	client, err := minio.NewCore(s.endpoint.Host, &minio.Options{
		Creds: s.credentials(), Secure: secure, Region: s.region, Transport: transport, MaxRetries: attempts,
	})
	if err != nil {
		return nil, fmt.Errorf("the bucket's endpoint: %w", err)
	}
	return &store{client: *client, transport: transport, bucket: s.bucket, prefix: s.prefix}, nil
}

func (s *store) key(name string) string { return path.Join(s.prefix, name) }

func (s *store) Create(ctx context.Context, name string, content io.Reader, size int64) error {
	options := minio.PutObjectOptions{ContentType: "application/octet-stream", SendContentMd5: true, DisableMultipart: size >= 0, PartSize: partBytes}
	options.SetMatchETagExcept("*")
	_, err := s.client.Client.PutObject(ctx, s.bucket, s.key(name), content, size, options)
	return explain(err)
}

func (s *store) Open(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	var options minio.GetObjectOptions
	if length > 0 {
		options.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	} else if offset > 0 {
		options.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	object, _, _, err := s.client.GetObject(ctx, s.bucket, s.key(name), options)
	if minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable {
		return http.NoBody, nil
	}
	return object, explain(err)
}

func (s *store) List(ctx context.Context, folder string) (names []string, _ error) {
	prefix := s.key(folder) + "/"
	for object := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: prefix}) {
		if object.Err != nil {
			return nil, explain(object.Err)
		}
		names = append(names, strings.TrimSuffix(strings.TrimPrefix(object.Key, prefix), "/"))
	}
	slices.Sort(names)
	// The library ends a listing without an error when the context does.
	return names, ctx.Err()
}

func (s *store) Remove(ctx context.Context, name string) error {
	if err := explain(s.client.RemoveObject(ctx, s.bucket, s.key(name), minio.RemoveObjectOptions{})); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Sync has nothing to do, since a bucket shows an object only once it is durable.
func (*store) Sync(string) error { return nil }

func (s *store) Close() { s.transport.CloseIdleConnections() }

// explain leaves out the server's own words, which may repeat the credentials.
func explain(err error) error {
	response, answered := errors.AsType[minio.ErrorResponse](err)
	switch {
	case !answered || response.StatusCode == 0:
		return err
	case response.Code == minio.NoSuchKey:
		return fs.ErrNotExist
	case response.StatusCode == http.StatusPreconditionFailed, response.Code == "ConditionalRequestConflict":
		return fs.ErrExist
	}
	return fmt.Errorf("the server answered with status %d and the code %+.40q", response.StatusCode, response.Code)
}

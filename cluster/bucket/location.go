package bucket

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

// settings are what a location says, with the environment's defaults.
type settings struct {
	bucket, prefix, region string
	endpoint               *url.URL
	// role allows asking the machine's or the container's metadata service for credentials.
	role bool
}

// parse repeats no value in its errors, since a user may have put a secret there.
func parse(location string) (s settings, _ error) {
	u, err := url.Parse(location)
	if err != nil || u.Fragment != "" {
		return s, errors.New("the URL is not of the form s3://BUCKET/PREFIX?NAME=VALUE&NAME=VALUE")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return s, errors.New("the URL's parameters are not of the form NAME=VALUE&NAME=VALUE")
	}
	for name, values := range query {
		if !slices.Contains([]string{"endpoint", "region", "credentials", "trusted_network"}, name) || len(values) > 1 {
			return s, errors.New("the URL may have the parameters endpoint, region, credentials and trusted_network, each once")
		}
	}
	s = settings{
		bucket: u.Host, prefix: strings.Trim(path.Clean("/"+u.Path), "/"), role: query.Get("credentials") == "role",
		region: cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	}
	s.endpoint, err = url.Parse(cmp.Or(query.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	switch e := s.endpoint; {
	case u.User != nil || (err == nil && e.User != nil):
		return s, errors.New("a URL must not hold credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case s3utils.CheckValidBucketNameStrict(s.bucket) != nil:
		return s, errors.New("s3:// must be followed by a bucket's name; a server's address goes in ?endpoint=https://HOST:PORT")
	case err != nil || (e.Scheme != "http" && e.Scheme != "https") || e.Host == "" || strings.Trim(e.Path, "/") != "" || e.RawQuery != "":
		return s, errors.New("the endpoint is not of the form https://HOST:PORT")
	case query.Has("credentials") && !s.role, query.Has("trusted_network") && query.Get("trusted_network") != "true":
		return s, errors.New("if they are given, the URL must say credentials=role and trusted_network=true")
	case e.Scheme == "http" && !query.Has("trusted_network") && e.Hostname() != "localhost" && !net.ParseIP(e.Hostname()).IsLoopback():
		return s, fmt.Errorf("every message would go to %s unencrypted; use https, or add trusted_network=true to the URL", e.Host)
	}
	return s, nil
}

func (s settings) credentials() *credentials.Credentials {
	if s.role {
		return credentials.New(required{&credentials.IAM{}, "the machine's role gives none"})
	}
	chain := &credentials.Chain{Providers: []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}}
	return credentials.New(required{chain, "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or add credentials=role to the URL"})
}

// required fails where the library would go on as nobody. It drops the provider's error, which may quote a file of secrets.
type required struct {
	credentials.Provider
	advice string
}

func (r required) RetrieveWithCredContext(c *credentials.CredContext) (credentials.Value, error) {
	value, err := r.Provider.RetrieveWithCredContext(c)
	if err != nil || value.AccessKeyID == "" || value.SecretAccessKey == "" {
		return credentials.Value{}, errors.New("there are no credentials for the bucket: " + r.advice)
	}
	return value, nil
}

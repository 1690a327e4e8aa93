package bucket

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/archive"
)

const testKey, testSecret = "test-key-id", "hush-hush"

// useCredentials also keeps the machine's own settings out of a test.
func useCredentials(t *testing.T, key, secret string) {
	for _, name := range []string{
		"AWS_ACCESS_KEY", "AWS_SECRET_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3",
	} {
		t.Setenv(name, "")
	}
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(t.TempDir(), "none"))
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(t.TempDir(), "none"))
	t.Setenv("AWS_ACCESS_KEY_ID", key)
	t.Setenv("AWS_SECRET_ACCESS_KEY", secret)
}

func TestALocationIsCheckedWithoutRepeatingIt(t *testing.T) {
	useCredentials(t, "", "")
	for location, want := range map[string]string{
		"s3://key:hush@orders/a":                            "must not hold credentials",
		"s3://orders?endpoint=https://key:hush@s3.invalid":  "must not hold credentials",
		"s3://key:hush/hush@orders":                         "is not of the form s3://",
		"s3://orders?secret=hush":                           "may have the parameters",
		"s3://orders?region=a&region=b":                     "each once",
		"s3://orders?credentials=hush":                      "credentials=role",
		"s3://s3.invalid:9000/orders":                       "a bucket's name",
		"s3://orders?endpoint=s3.invalid:9000":              "not of the form https://",
		"s3://orders?endpoint=https://s3.invalid/hush":      "not of the form https://",
		"s3://orders?endpoint=http://s3.invalid":            "unencrypted",
		"s3://orders?endpoint=http://127.0.0.1.invalid":     "unencrypted",
		"s3://orders?endpoint=http://a&trusted_network=yes": "trusted_network=true",
	} {
		_, err := parse(location)
		require.ErrorContains(t, err, want, location)
		assert.NotContains(t, fmt.Sprint(err, archive.ParseLocation(location)), "hush")
	}

	s, err := parse("s3://orders//eu/equities/?endpoint=http://s3.invalid:9000&trusted_network=true&region=eu-1")
	require.NoError(t, err)
	assert.Equal(t, []string{"orders", "eu/equities", "eu-1", "s3.invalid:9000"}, []string{s.bucket, s.prefix, s.region, s.endpoint.Host})
	assert.False(t, s.role)
	t.Setenv("AWS_ENDPOINT_URL", "http://s3.invalid")
	_, err = parse("s3://orders")
	require.ErrorContains(t, err, "unencrypted")
}

// admitAt has a cluster ask for its place in an archive on a fake server.
func admitAt(t *testing.T, server http.HandlerFunc) error {
	s := httptest.NewServer(server)
	defer s.Close()
	a, err := archive.Connect(nil, "s3://orders/a?region=here&endpoint="+s.URL)
	require.NoError(t, err)
	defer a.Close()
	return a.Admit(t.Context(), "demo", lockstep.History{Incarnation: 1})
}

func TestNoRequestIsMadeWithoutCredentials(t *testing.T) {
	useCredentials(t, "", "")
	err := admitAt(t, func(http.ResponseWriter, *http.Request) { t.Error("a request was made") })
	require.ErrorContains(t, err, "there are no credentials")
}

func TestAServersRefusalIsGivenWithoutItsWords(t *testing.T) {
	useCredentials(t, testKey, testSecret)
	err := admitAt(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprintf(w, "<Error><Code>InvalidAccessKeyId</Code><Message>%s is unknown</Message></Error>", testKey)
	})
	require.ErrorContains(t, err, "InvalidAccessKeyId")
	assert.NotContains(t, err.Error(), testKey)
}

func TestAServerThatOverwritesIsRefused(t *testing.T) {
	useCredentials(t, testKey, testSecret)
	var objects sync.Map
	err := admitAt(t, func(w http.ResponseWriter, r *http.Request) {
		object, found := objects.Load(r.URL.Path)
		switch {
		case r.Method == http.MethodPut:
			var size int
			var signature string
			_, _ = fmt.Fscanf(r.Body, "%x;%s\n", &size, &signature) // the library signs plain HTTP in chunks
			body, _ := io.ReadAll(io.LimitReader(r.Body, int64(size)))
			objects.Store(r.URL.Path, body)
		case r.URL.Query().Has("list-type"):
			fmt.Fprint(w, "<ListBucketResult></ListBucketResult>")
		case found:
			w.Header().Set("Last-Modified", "Mon, 02 Mar 2026 14:03:07 GMT")
			_, _ = w.Write(object.([]byte))
		default:
			w.WriteHeader(http.StatusNotFound)
			fmt.Fprint(w, "<Error><Code>NoSuchKey</Code></Error>")
		}
	})
	require.ErrorContains(t, err, "If-None-Match")
}

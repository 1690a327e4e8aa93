// Package monitortests has the tests of what running nodes show: metrics, health, the status page and the mark.
// The one that needs Chromium is behind the build tag "browser".
package monitortests

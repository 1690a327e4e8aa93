package monitor

import (
	"net/http"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/cluster/internal/monitor/statuspage"
	"github.com/lockstep-rsm/lockstep/cluster/internal/monitor/web"
)

func (m *Monitor) statusPage(cluster string) web.Page {
	renderer, policy := statuspage.NewRenderer(), web.Policy+"; "+statuspage.Policy()
	return func(w http.ResponseWriter, r *http.Request, may func(auth.Action) bool) {
		node := m.node()
		page := statuspage.Page{
			Cluster: cluster, Started: m.started, History: &m.history, Paused: r.URL.Query().Has("paused"), Starting: node == nil,
			// An event may name other principals, or quote the service.
			EventsWithheld: !may(auth.ActionEvents), NamesWithheld: !may(auth.ActionListClients),
		}
		if node != nil {
			page.Members, page.Images = node.Survey(r.Context()), node.Images()
		}
		if !page.EventsWithheld {
			page.Timeline, page.Events = m.timeline.Rows(), m.events.list()
		}
		page.Vitals, _ = m.vitals()
		page.Now = time.Now()
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", policy)
		if err := renderer.Write(w, page); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}
}

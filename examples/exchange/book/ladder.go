package book

import (
	"cmp"

	"github.com/RaduBerinde/btreemap"

	"github.com/lockstep-rsm/lockstep/examples/exchange/lookup"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

const treeDegree = 16

// level is the queue of orders at one price, oldest first. No level is empty.
type level struct {
	trading.Level
	head, tail Ref
}

// ladder holds the levels of one side. Most orders join a level that exists, or meet the best, and need no search of the tree.
type ladder struct {
	side    trading.Side
	levels  pool[level]
	byRank  *btreemap.BTreeMap[int64, Ref]
	byPrice lookup.Map[int64, Ref]
	best    Ref
}

func newLadder(side trading.Side) ladder {
	return ladder{side: side, byRank: btreemap.New[int64, Ref](treeDegree, cmp.Compare[int64])}
}

// rank is lower for a price that trades sooner. Prices are positive, so negating one cannot overflow.
func (l *ladder) rank(price int64) int64 {
	if l.side == trading.Buy {
		return -price
	}
	return price
}

// open returns the level at price, making it if there is none.
func (l *ladder) open(price int64) Ref {
	r := l.byPrice.Get(price)
	if r == None {
		r = l.levels.add()
		l.levels.at(r).Price = price
		l.byPrice.Add(price, r)
		l.byRank.ReplaceOrInsert(l.rank(price), r)
		if l.best == None || l.rank(price) < l.rank(l.levels.at(l.best).Price) {
			l.best = r
		}
	}
	return r
}

func (l *ladder) close(r Ref) {
	price := l.levels.at(r).Price
	l.byPrice.Delete(price)
	l.byRank.Delete(l.rank(price))
	l.levels.release(r)
	if l.best == r {
		_, l.best, _ = l.byRank.Min()
	}
}

// after returns the level that follows a price, or None.
func (l *ladder) after(price int64) (next Ref) {
	l.byRank.AscendFunc(btreemap.GT(l.rank(price)), btreemap.Max[int64](), func(_ int64, r Ref) bool {
		next = r
		return false
	})
	return next
}

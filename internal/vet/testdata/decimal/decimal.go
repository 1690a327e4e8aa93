// Package decimal stands for the library of that name, which uses floating point for a negative power.
package decimal

import "math"

type Decimal struct{ units int64 }

func (d Decimal) Add(e Decimal) Decimal { return Decimal{d.units + e.units} }
func (d Decimal) Sub(e Decimal) Decimal { return Decimal{d.units - e.units} }
func (d Decimal) Div(e Decimal) Decimal { return Decimal{d.units / e.units} }

func (d Decimal) PowInt32(exponent int32) (Decimal, error) {
	if exponent < 0 {
		return Decimal{int64(math.Log10(float64(d.units)))}, nil
	}
	return d, nil
}

package orderfile

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

func parseID(text string) (trading.OrderID, error) {
	id, err := strconv.ParseUint(plainDigits(text), 10, 64)
	if err != nil && strings.HasPrefix(text, "-") {
		return 0, fmt.Errorf("%.40q is not a whole number of 0 or more", text)
	}
	return trading.OrderID(id), explainNumber(text, err)
}

func parseAmount(text string) (int64, error) {
	amount, err := strconv.ParseInt(plainDigits(text), 10, 64)
	return amount, explainNumber(text, err)
}

// plainDigits respells a whole number that a spreadsheet or a data frame saved as a float, such as "100.0"
// or "1.025E+03", if there is no doubt of its value. It leaves the rest to fail: "100.000" may be a
// hundred thousand, and "1.02E+09" may have been rounded for display.
func plainDigits(text string) string {
	mark := strings.IndexFunc(text, func(r rune) bool { return r == '.' || r == ',' })
	if mark < 1 {
		return text
	}
	whole, fraction := text[:mark], text[mark+1:]
	digits, exponent, scientific := strings.Cut(strings.ToUpper(fraction), "E")
	if !scientific {
		if len(digits) == 3 || strings.Trim(digits, "0") != "" {
			return text
		}
		return whole
	}
	shift, err := strconv.Atoi(exponent)
	if err != nil || shift < 0 || shift > len(digits) || strings.Trim(digits[shift:], "0") != "" {
		return text
	}
	return whole + digits[:shift]
}

func explainNumber(text string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, strconv.ErrRange):
		return fmt.Errorf("%.40q does not fit in 64 bits", text)
	}
	return fmt.Errorf("%.40q is not a plain whole number; write every digit, with no decimals, thousands separators or unit", text)
}

// Package book is a limit order book for one instrument, with price-time priority.
//
// It is deterministic: the same orders give the same reports and the same snapshot bytes, on any machine.
// It knows nothing of Lockstep, clocks or files.
//
// An order costs O(log L) for each price level that it opens or empties, where L is the number of levels,
// and O(1) for each fill. Memory follows the largest number of orders that have rested at once, whatever
// their prices.
package book

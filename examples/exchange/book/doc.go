// Package book keeps one instrument's resting orders in price-time priority. It knows nothing of
// accounts, order types or Lockstep, and the order in which it gives things depends only on what rests.
//
// Opening or emptying a price level costs O(log L), where L is the number of levels, and the rest O(1).
// Memory follows the largest number of orders that have rested at once, and is reused.
package book

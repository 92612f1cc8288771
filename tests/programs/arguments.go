// Like arguments.c, for Go's register-based ABI.
package main

type till struct{ id, open int }

var sink int

//go:noinline
func keep(address *int) { sink += *address }

//go:noinline
func (till) case_method_is_minus_3(name string, is_minus_3 int8, real float64, is_1 bool) (int8, error) {
	if is_1 {
		sink += len(name) + int(real)
	}
	return is_minus_3, nil
}

// DWARF has no entry for a blank parameter, nor for the dictionary of a generic function.
//
//go:noinline
func case_blank_is_5(_ string, is_4 int, _ []byte, maybe_9 int, is_5 uint16) uint16 {
	sink += is_4
	return is_5
}

//go:noinline
func case_generic[T any](value T, is_6 int) { sink += is_6 }

//go:noinline
func case_many(list []int, any interface{}, pair [2]int, is_1, is_2, is_3 int, wide till, is_4 int, is_5 int32, is_minus_6 int) float64 {
	sink += len(list) + pair[1] + is_1 + is_2 + is_3 + wide.id + is_4 + int(is_5) + is_minus_6
	return 0.5
}

//go:noinline
func case_addressed(is_7 int, is_8 int) (result int) {
	defer keep(&is_7)
	keep(&is_8)
	return is_8
}

func main() {
	till{901, 902}.case_method_is_minus_3("tea", -3, 0.5, true)
	case_blank_is_5("tea", 4, nil, 9, 5)
	case_generic("tea", 6)
	case_many(nil, nil, [2]int{903, 904}, 1, 2, 3, till{905, 906}, 4, 5, -6)
	case_addressed(7, 8)
}

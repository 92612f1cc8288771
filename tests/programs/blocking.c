// Threads that sleep in calls of every kind: see blocking.h.
#include "blocking.h"

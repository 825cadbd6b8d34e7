/* A benchmark as a trace, in the JSON format that Perfetto and chrome://tracing open. */
#pragma once

#include "streams.h"

/* `groups` is what kiln_context_time_groups gives as KILN_FORMAT_TRACE. `streams` may have none. */
void write_trace(const char *path, const timing *runs, const stream_timing *streams, const char *groups);

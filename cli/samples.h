/* A folder of sample inputs. */
#pragma once

#include "inputs.h"

typedef void (*sample_visitor)(void *user, int number, const input_set *sample);

/* A sample is a subfolder or an .npz file, or for a model with one input any input file. Other files are passed over,
 * and a folder with no samples in it is one itself. Each is in memory only during its visit. `flags` comes from
 * read_input_flags. */
void visit_samples(const char *folder, const kiln_engine *engine, const input_set *flags, sample_visitor visit,
                   void *user);

/* Engines that are built to learn something about another, the subject. They log nothing, and all of this raises. */
#pragma once

#include "engine/engine.h"
#include "model/edit.h"

/* The subject's own options, for its own device. */
kiln_options *kiln_trial_options(kiln_arena *arena, const kiln_engine *subject);
/* The same without profiles, for a model that has other inputs. */
kiln_options *kiln_trial_options_for_part(kiln_arena *arena, const kiln_engine *subject);
/* For float32 on the CPU at any shape: by the reference kernels if `plain`, and otherwise by the fast ones. */
kiln_options *kiln_trial_options_fp32(kiln_arena *arena, const kiln_engine *subject, bool plain);

/* The arena owns the engine. The model, and the subject, whose compiled code it reuses, must outlive it. */
kiln_engine *kiln_trial_engine(kiln_arena *arena, const kiln_engine *subject, const kiln_model *model,
                               const kiln_options *options);

/* Runs once, on those of `inputs` that the model has. Returns a copy of each output. */
kiln_tensor *kiln_trial_run(kiln_arena *arena, const kiln_engine *engine, const kiln_tensors *inputs);

/* Builds an engine for one run. */
kiln_tensor *kiln_trial(kiln_arena *arena, const kiln_engine *subject, const kiln_model *model,
                        const kiln_options *options, const kiln_tensors *inputs);

/* The model's inputs by name, from an array in their order. */
kiln_tensors kiln_name_inputs(kiln_arena *arena, const kiln_model *model, const kiln_tensor *inputs);
/* A table of the model's inputs alone, which can be added to. */
kiln_tensors kiln_copy_inputs(kiln_arena *arena, const kiln_model *model, const kiln_tensors *inputs);
kiln_tensor kiln_tensor_copy(kiln_arena *arena, const kiln_tensor *tensor);

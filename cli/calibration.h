/* The flags for 8 bits, and the scales that they lead to. */
#pragma once

#include "flags.h"

extern const flag_group quantization_flags, calibration_flags;

/* By --int8 and --fp8; or 0. */
kiln_dtype quantized_type(const command_line *line);
/* Whether --samples is there to be calibrated on. */
bool calibrates_on_samples(const command_line *line);

/* Reads --calib, or else measures --samples on the device of `options`. The innermost scope owns the result. */
kiln_calibration *obtain_calibration(const command_line *line, const kiln_options *options, int *out_sample_count);

void apply_quantization_flags(const command_line *line, kiln_options *options);

// Clients read the width and the classes in config.pbtxt, which all versions share. Its signature keeps out a version
// that was copied in by hand and has others, whose labels they would misread.
#pragma once

#include "mipl.h"
#include "triton/api.h"

namespace mipl::triton {

// True also if the configuration has no signature, as one written by hand may not.
bool fits_config(Model* version, const mipl_model* model);

}  // namespace mipl::triton

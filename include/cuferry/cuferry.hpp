#pragma once

// All of cuferry but its kernels, which cuferry.cuh adds. It builds with a plain host compiler.

#include <cuferry/version.h>
#include <cuferry/chunks.hpp>
#include <cuferry/compressed_buffer.hpp>
#include <cuferry/config.hpp>
#include <cuferry/copy.hpp>
#include <cuferry/engine.hpp>
#include <cuferry/error.hpp>
#include <cuferry/explain.hpp>
#include <cuferry/file.hpp>
#include <cuferry/file_types.hpp>
#include <cuferry/kernels.hpp>
#include <cuferry/memcpy.hpp>
#include <cuferry/memcpy_2d.hpp>
#include <cuferry/memcpy_batch.hpp>
#include <cuferry/memory/host_array.hpp>
#include <cuferry/memory/pinned_allocator.hpp>
#include <cuferry/memory/pinned_buffer.hpp>
#include <cuferry/memory/pinned_pool.hpp>
#include <cuferry/memory/scoped_pin.hpp>
#include <cuferry/memory/staging_pool.hpp>
#include <cuferry/plan.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/route.hpp>
#include <cuferry/rows.hpp>
#include <cuferry/segment.hpp>
#include <cuferry/statistics.hpp>
#include <cuferry/status.hpp>
#include <cuferry/to_host.hpp>
#include <cuferry/traits.hpp>
#include <cuferry/transfer.hpp>
#include <cuferry/transfer_report.hpp>

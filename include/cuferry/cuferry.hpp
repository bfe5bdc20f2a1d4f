#pragma once

// All of cuferry but its kernels, which cuferry.cuh adds. It builds with a plain host compiler.

#include <cuferry/chunks.hpp>
#include <cuferry/copy.hpp>
#include <cuferry/core/config.hpp>
#include <cuferry/core/cuda_category.hpp>
#include <cuferry/core/error.hpp>
#include <cuferry/core/file_terms.hpp>
#include <cuferry/core/route.hpp>
#include <cuferry/core/segment.hpp>
#include <cuferry/core/statistics.hpp>
#include <cuferry/core/traits.hpp>
#include <cuferry/core/transfer_report.hpp>
#include <cuferry/core/version.hpp>
#include <cuferry/engine.hpp>
#include <cuferry/explain.hpp>
#include <cuferry/file.hpp>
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
#include <cuferry/policy.hpp>
#include <cuferry/to_host.hpp>
#include <cuferry/transfer.hpp>

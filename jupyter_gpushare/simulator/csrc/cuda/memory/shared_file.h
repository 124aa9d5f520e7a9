/* Memory that other processes can map. It moves to a file only once it is shared, to spare descriptors. */
#pragma once

#include "base.h"
#include "cuda/driver/results.h"

/* All zeros until it is opened. */
struct shared_file {
    bool is_open;
    int descriptor;
};

/* A view of a shared file. */
struct shared_pages {
    char *start;
    size_t bytes;
    int device;
};

/* Makes these pages the view of a new file, with their contents and at their address. */
CUresult shared_file_open(struct shared_file *file, struct shared_pages pages);
/* Does nothing unless it is open. */
void shared_file_close(const struct shared_file *file);

/* Maps a file that any process has shared. */
CUresult shared_file_map(int descriptor, struct shared_pages *pages);

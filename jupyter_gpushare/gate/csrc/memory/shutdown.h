/* Gets the gate's threads out of the driver before it shuts down. */
#pragma once

/* Call once the driver has started, so that our exit handler runs before its own. */
void shutdown_watch(void);

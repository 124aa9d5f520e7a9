/* The calls that begin and end what the gate depends on: the driver, streams and contexts. */
#pragma once

/* At start-up, and again in a forked child. */
void lifetimes_prepare(void);

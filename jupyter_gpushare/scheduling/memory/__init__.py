"""Who stays: whose memory is on the GPU, and whose is parked to make room."""

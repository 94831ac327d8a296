//! The service that joins ranks into jobs and carries their traffic between nodes.

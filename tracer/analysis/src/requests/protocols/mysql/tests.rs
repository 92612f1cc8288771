//! Conversations with MySQL and MariaDB, in each form that a login can choose.

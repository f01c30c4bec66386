CREATE INDEX ON zones (low);
CREATE INDEX ON readings (level);
CREATE INDEX ON readings (sensor, level);
CREATE INDEX ON stays (arrived);
CREATE INDEX ON stays (ward, arrived);
CREATE INDEX ON accounts (id);
CREATE INDEX ON accounts (email);
CREATE INDEX ON accounts (phone);
CREATE INDEX ON signups (email);
CREATE INDEX ON payments (account_id);
CREATE INDEX ON prices (sensor, since);
CREATE INDEX ON prices (since);
CREATE INDEX ON links (id)
